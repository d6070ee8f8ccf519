//! Which named buffer moved how much, in which region.

use super::page::{Page, with_commas};
use crate::analysis::report::figures::BufferReport;
use crate::event::text::Text;
use crate::render::bytes::moved_to;
use crate::render::tone::Tone;

const REGIONS: usize = 3;

pub(super) fn write_buffer(page: &mut Page<'_>, buffer: &BufferReport) {
    let name = page.paint(Tone::Strong, format!("buffer \"{}\"", Text::new(&buffer.name)));
    let figures = with_commas([
        moved_to("GPU", buffer.certain_bytes_to_gpu, buffer.bytes_to_gpu),
        moved_to("system", buffer.certain_bytes_to_system, buffer.bytes_to_system),
        buffer.why_incomplete.as_ref().map(|why| format!("incomplete: {why}")),
    ]);
    page.line(format_args!("{}{name}: {figures}", page.tag(buffer.source)));
    page.list(&buffer.regions, REGIONS, "region", |page, region| {
        let figures = with_commas([
            moved_to("GPU", region.certain_bytes_to_gpu, region.bytes_to_gpu),
            moved_to("system", region.certain_bytes_to_system, region.bytes_to_system),
        ]);
        page.line(format_args!("  in region \"{}\": {figures}", Text::new(&region.name)));
    });
}
