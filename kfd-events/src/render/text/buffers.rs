//! Which named buffer moved how much, in which region.

use super::page::{Page, Tone, with_commas};
use crate::analysis::report::buffers::BufferReport;
use crate::model::text::Text;
use crate::model::words::Bytes;

const REGIONS: usize = 3;

fn moved(to_gpu: u64, to_system: u64) -> Option<String> {
    let part =
        |bytes: u64, place: &str| (bytes > 0).then(|| format!("{} to {place}", Bytes(bytes)));
    Some(with_commas([part(to_gpu, "GPU"), part(to_system, "system")]))
        .filter(|text| !text.is_empty())
}

impl Page<'_> {
    pub(super) fn buffer(&mut self, buffer: &BufferReport) {
        let name = self.paint(Tone::Strong, format!("buffer \"{}\"", Text::new(&buffer.name)));
        let figures = with_commas([
            moved(buffer.bytes_to_gpu, buffer.bytes_to_system),
            (!buffer.complete).then(|| "incomplete".into()),
        ]);
        self.line(format_args!("{}{name}: {figures}", self.tag(buffer.source)));
        self.list(&buffer.regions, REGIONS, "region", |page, region| {
            let figures = moved(region.bytes_to_gpu, region.bytes_to_system).unwrap_or_default();
            page.line(format_args!("  in region \"{}\": {figures}", Text::new(&region.name)));
        });
    }
}
