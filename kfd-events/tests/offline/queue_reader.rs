//! Reading queues from a job's memory, which may hold anything.

use kfd_events::internal::QueueReader;
use proptest::prelude::*;

use crate::job_image::*;
use crate::support::seeded;

fn heads(image: &Image) -> Vec<String> {
    let mut reader = QueueReader::default();
    reader.search(image, Some(1)).unwrap();
    let queues = reader.read(image).unwrap();
    queues.iter().map(|queue| format!("{:#x}: {}", queue.head.gpu_id.get(), queue.head)).collect()
}

fn with(changes: &[(u64, &[u8])]) -> Image {
    let mut image = Image::new();
    changes.iter().for_each(|(address, bytes)| image.put(*address, bytes));
    image
}

const NAMELESS: &str =
    "0x1a2b: 2 packets waiting, the first is a kernel whose name could not be read";

#[test]
fn the_kernel_at_the_head_is_named_from_memory_or_from_a_mapped_file() {
    let image = Image::new();
    assert_eq!(heads(&image), ["0x1a2b: 2 packets waiting, the first is the kernel gemm(float*)"]);
    assert!(!image.has_read_managed_memory.get());
    let in_a_file = with(&[(URI, b"file:///opt/my%20job#offset=1024&size=512\0")]);
    assert_eq!(
        heads(&in_a_file),
        ["0x1a2b: 2 packets waiting, the first is the kernel scan(int*)"]
    );
}

#[test]
fn a_barrier_and_an_empty_queue_tell_of_the_kernel_before() {
    let at_the_barrier = with(&[(DESCRIPTOR + 128, &[66]), (RING + 64, &[1])]);
    let expected =
        "0x1a2b: 1 packet waiting, the first is a barrier behind the kernel gemm(float*)";
    assert_eq!(heads(&at_the_barrier), [expected]);
    let empty = with(&[(DESCRIPTOR + 128, &[66]), (DESCRIPTOR + 56, &[66])]);
    assert_eq!(heads(&empty), ["0x1a2b: empty, after the kernel gemm(float*)"]);
    let after_the_barrier = with(&[(DESCRIPTOR + 128, &[67])]);
    assert_eq!(heads(&after_the_barrier), heads(&empty));
}

#[test]
fn no_name_is_guessed() {
    let beside_the_symbol = (KERNEL + 8).to_le_bytes();
    for change in [
        (RING + 64 + 32, &beside_the_symbol[..]),
        (URI, b"file:///etc/shadow#offset=1024&size=512\0"),
        (URI, b"memory://7#offset=0xffffffffffffffff&size=512\0"),
        (URI, &[b'x'; 3000]),
    ] {
        assert_eq!(heads(&with(&[change])), [NAMELESS]);
    }
}

#[test]
fn a_code_object_that_has_been_unloaded_names_nothing() {
    let (mut image, mut reader) = (Image::new(), QueueReader::default());
    reader.search(&image, Some(1)).unwrap();
    assert!(reader.read(&image).unwrap()[0].head.kernel.is_some());
    // The entry's own bytes stay as they were, as those of freed memory do.
    image.put(BASE + 4 * 4096 + 0x188, &[0; 8]);
    assert_eq!(reader.read(&image).unwrap()[0].head.kernel, None);
}

#[test]
fn a_queue_whose_guard_page_has_been_taken_is_found_too() {
    let descriptor = Image::new().bytes[..140].to_vec();
    let moved = [(MANAGED, &descriptor[..]), (BASE + 0x230, &MANAGED.to_le_bytes()[..])];
    assert_eq!(heads(&with(&moved)), heads(&Image::new()));
}

#[test]
fn another_layout_is_no_queue() {
    for change in [(DESCRIPTOR + 136, &[120][..]), (DESCRIPTOR + 24, &[0]), (DESCRIPTOR + 16, &[8])]
    {
        assert_eq!(heads(&with(&[change])), [""; 0]);
    }
}

#[test]
fn a_list_that_loops_is_read_only_so_far() {
    let image = with(&[(LIST_ENTRY + 24, &LIST_ENTRY.to_le_bytes()), (RING + 64 + 32, &[1])]);
    assert_eq!(heads(&image), [NAMELESS]);
    assert!(image.reads.get() < 10_000);
}

proptest! {
    #![proptest_config(seeded(2000))]

    #[test]
    fn no_damage_makes_it_panic(damage in prop::collection::vec((0..12u64, 0..0x240u64, any::<u8>()), 1..60)) {
        let mut image = Image::new();
        damage.into_iter().for_each(|(page, offset, byte)| image.put(BASE + page * 4096 + offset, &[byte]));
        prop_assert!(heads(&image).len() <= 1);
    }
}
