//! Tells the cause of an eviction from the functions on its stack.

use crate::event::cause::Cause::{self, *};

/// Of a stack that matches nothing, this many frames are kept.
const KEPT: usize = 12;

/// The functions that belong to one cause alone. Builds inline differently, so each has several.
/// A new cause does not compile until it is here.
#[rustfmt::skip]
fn functions_of(cause: Cause) -> &'static [&'static str] {
    match cause {
        Compaction => &["compact_zone", "compact_zone_order", "compact_node", "kcompactd_do_work", "kcompactd", "try_to_compact_pages", "__alloc_pages_direct_compact", "sysctl_compaction_handler", "compact_store"],
        Reclaim => &["balance_pgdat", "kswapd", "try_to_free_pages", "__node_reclaim", "node_reclaim", "damon_pa_pageout", "memory_reclaim", "user_proactive_reclaim"],
        CgroupLimit => &["try_to_free_mem_cgroup_pages", "try_charge_memcg", "reclaim_high", "memory_max_write", "memory_high_write"],
        NumaBalancing => &["change_prot_numa", "task_numa_work", "migrate_misplaced_folio", "migrate_misplaced_page", "do_numa_page", "do_huge_pmd_numa_page"],
        ThpCollapse => &["collapse_huge_page", "retract_page_tables", "collapse_file", "collapse_pte_mapped_thp", "khugepaged"],
        Ksm => &["try_to_merge_one_page", "try_to_merge_with_ksm_page", "ksm_do_scan", "ksm_scan_thread"],
        Fork => &["copy_page_range", "dup_mmap", "dup_mm"],
        Madvise => &["madvise_vma_behavior", "madvise_do_behavior", "madvise_collapse", "do_madvise", "vector_madvise"],
        Mprotect => &["mprotect_fixup", "do_mprotect_pkey"],
        Munmap => &["do_vmi_align_munmap", "do_vmi_munmap", "do_mas_align_munmap", "do_mas_munmap", "__do_munmap", "__vm_munmap", "vms_clear_ptes", "vms_complete_munmap_vmas", "move_vma"],
        CopyOnWrite => &["wp_page_copy", "do_wp_page", "do_huge_pmd_wp_page", "hugetlb_wp"],
        Writeback => &["page_vma_mkclean_one", "page_mkclean_one", "folio_mkclean", "folio_clear_dirty_for_io"],
        Migration => &["svm_migrate_vma_to_vram", "svm_migrate_vma_to_ram", "svm_migrate_ram_to_vram", "svm_migrate_vram_to_ram", "svm_migrate_to_ram"],
        VramPressure => &["svm_range_evict_svm_bo_worker"],
        // The stack of the eviction itself does not show these.
        ChildProcess | VmFault | Suspend | Checkpoint | Unknown => &[],
    }
}

/// The second cause can ask for the first one's work, and is then the real one.
const ON_BEHALF: &[(Cause, Cause, &[&str])] = &[
    (ThpCollapse, Madvise, &["madvise_collapse", "do_madvise"]),
    (CopyOnWrite, Ksm, &["ksm_do_scan", "ksm_scan_thread"]),
    (CopyOnWrite, ThpCollapse, &["khugepaged"]),
    (CgroupLimit, Reclaim, &["memory_reclaim", "user_proactive_reclaim"]),
    (Writeback, Reclaim, &["balance_pgdat", "kswapd", "try_to_free_pages"]),
    (Migration, VramPressure, &["svm_range_evict_svm_bo_worker"]),
];

/// Closing a render node waits for its address space to be idle, on drivers before Linux 7.2.
const CLOSING: &[&str] = &["amdgpu_vm_wait_idle", "amdgpu_flush"];
/// The driver empties VRAM before the host sleeps.
const SUSPENDING: &[&str] =
    &["amdgpu_device_prepare", "amdgpu_device_suspend", "dpm_prepare", "dpm_suspend"];
/// An allocation looks for room.
const ALLOCATING: &[&str] = &["ttm_bo_alloc_resource", "ttm_bo_mem_space", "ttm_bo_validate"];

/// A process that exits or executes evicts itself, which stops nothing.
const LEAVING: &[&str] = &["exit_mmap", "__mmu_notifier_release"];
/// These lie between every cause and the driver, and tell nothing.
const NOTIFIERS: &[&str] = &["__mmu_notifier_invalidate_range_start", "mn_itree_invalidate"];

fn cause_of(frame: &str) -> Option<Cause> {
    Cause::ALL.iter().copied().find(|&cause| functions_of(cause).contains(&frame))
}

fn unknown(stack: &[&str]) -> (Cause, Vec<String>) {
    (Unknown, stack.iter().take(KEPT).map(|&frame| frame.into()).collect())
}

/// The cause and the frames that show it, or `None` for an exit. The innermost frame comes first.
///
/// The innermost cause counts: a `fork` that has to reclaim memory stops others by reclaim.
pub(super) fn classify(stack: &[&str]) -> Option<(Cause, Vec<String>)> {
    let innermost = stack.iter().find(|frame| cause_of(frame).is_some() || LEAVING.contains(frame));
    let Some(innermost) = innermost else {
        let plumbing = stack.iter().rposition(|frame| NOTIFIERS.contains(frame));
        let rest = &stack[plumbing.map_or(0, |last| last + 1)..];
        return Some(unknown(rest));
    };
    let inner = cause_of(innermost)?;
    let outer = ON_BEHALF
        .iter()
        .find(|(cause, _, names)| *cause == inner && names.iter().any(|name| stack.contains(name)));
    let cause = outer.map_or(inner, |(_, cause, _)| *cause);
    let shown =
        stack.iter().filter(|frame| cause_of(frame).is_some_and(|of| of == cause || of == inner));
    Some((cause, shown.map(|&frame| frame.into()).collect()))
}

/// The cause and the frames among `names` that show it, if the stack has any.
fn shown_by(stack: &[&str], cause: Cause, names: &[&str]) -> Option<(Cause, Vec<String>)> {
    let frames = stack.iter().filter(|frame| names.contains(frame));
    let frames: Vec<String> = frames.map(|&frame| frame.into()).collect();
    (!frames.is_empty()).then_some((cause, frames))
}

/// The same for a task that asked for a TTM eviction. Most often that is the GPU scheduler's worker,
/// which only passes on what another task began, and gives `None`.
pub(super) fn classify_claim(stack: &[&str]) -> Option<(Cause, Vec<String>)> {
    shown_by(stack, ChildProcess, CLOSING)
}

/// The same for a task that pushed a buffer out.
pub(super) fn classify_buffer_eviction(stack: &[&str]) -> (Cause, Vec<String>) {
    let known =
        shown_by(stack, Suspend, SUSPENDING).or_else(|| shown_by(stack, VramPressure, ALLOCATING));
    known.unwrap_or_else(|| unknown(stack))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(stack: &str) -> Option<(Cause, String)> {
        let (cause, frames) = classify(&Vec::from_iter(stack.split(' ')))?;
        Some((cause, frames.join(" ")))
    }

    #[test]
    fn the_innermost_cause_counts_unless_it_works_for_another() {
        for (stack, cause) in [
            ("shrink_folio_list try_to_free_pages pte_alloc_one copy_page_range dup_mm", Reclaim),
            ("compact_zone try_to_compact_pages collapse_huge_page khugepaged", Compaction),
            ("shrink_folio_list reclaim_pages madvise_pageout do_madvise", Madvise),
            ("do_wp_page handle_mm_fault break_ksm ksm_scan_thread", Ksm),
            ("collapse_huge_page madvise_collapse do_madvise", Madvise),
            ("shrink_folio_list try_to_free_mem_cgroup_pages memory_reclaim", Reclaim),
            ("try_to_free_mem_cgroup_pages try_charge_memcg do_wp_page", CgroupLimit),
            (
                "migrate_vma_setup svm_migrate_vram_to_ram svm_migrate_to_ram do_swap_page",
                Migration,
            ),
            (
                "svm_migrate_vram_to_ram svm_range_evict_svm_bo_worker process_one_work",
                VramPressure,
            ),
        ] {
            assert_eq!(of(stack).unwrap().0, cause, "{stack}");
        }
    }

    #[test]
    fn an_exit_is_no_cause_and_a_strange_stack_keeps_its_top() {
        assert_eq!(of("__mmu_notifier_release exit_mmap do_exit"), None);
        let strange = "evict __mmu_notifier_invalidate_range_start migrate_pages offline_pages";
        assert_eq!(of(strange), Some((Unknown, "migrate_pages offline_pages".into())));
    }
}
