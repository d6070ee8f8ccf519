//! What the tool must print for the rig's control lines, worked out from the lines alone.

use std::collections::HashMap;

use serde_json::{Value, json};

/// `has_causes` is whether the kernel prints a reset's cause. Every object has `gpu_id`.
pub fn expected_events(control_lines: &str, has_causes: bool) -> Vec<Value> {
    let mut resets: HashMap<u64, u64> = HashMap::new();
    let expected = |line: &str| {
        let (line, text) = match line.split_once(" name=").or(line.split_once(" cause=")) {
            Some((line, text)) => (line, Some(text)),
            None => (line, None),
        };
        let (kind, keys) = line.split_once(' ').unwrap();
        let number = |key: &str| {
            let value =
                keys.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))?;
            Some(value.strip_prefix("0x").map_or_else(
                || value.parse().unwrap(),
                |hex| u64::from_str_radix(hex, 16).unwrap(),
            ))
        };
        let get = |key: &str| number(key).unwrap_or(0);
        let place = |key: &str| match get(key) {
            0 => json!("system"),
            0xffff_ffff => json!(null),
            gpu => json!(format!("gpu:{gpu}")),
        };
        let pick =
            |key: &str, names: &str| names.split(' ').nth(get(key) as usize).unwrap().to_owned();
        let (address, size) = (format!("{:#x}", get("addr") * 4096), get("pages") * 4096);
        let migration = pick("trigger", "prefetch pagefault_gpu pagefault_cpu ttm_eviction - -");
        let mut event = match kind {
            "vmfault" => {
                json!({"event": "vm_fault", "tid": number("tid").or(number("pid")), "task": text})
            }
            "thermal_throttle" => {
                json!({"bitmask": format!("{:#x}", get("bitmask")), "interrupt_total": get("counter")})
            }
            "gpu_pre_reset" | "gpu_post_reset" => {
                let sequence = resets.entry(get("gpu")).or_default();
                *sequence += u64::from(kind == "gpu_pre_reset");
                json!({"sequence": *sequence, "cause": text.filter(|_| has_causes)})
            }
            "migrate_start" => {
                json!({"address": address, "size_bytes": size, "from": place("from"), "to": place("to"),
                                      "prefetch": place("prefetch"), "preferred": place("preferred"), "trigger": migration})
            }
            "migrate_end" => {
                json!({"address": address, "size_bytes": size, "from": place("from"), "to": place("to"), "trigger": migration, "error": null})
            }
            "page_fault_start" => {
                json!({"address": address, "access": pick("write", "read write")})
            }
            "page_fault_end" => {
                json!({"address": address, "resolution": pick("migrated", "updated migrated")})
            }
            "queue_eviction" => {
                json!({"trigger": pick("trigger", "svm userptr ttm suspend criu_checkpoint criu_restore")})
            }
            "queue_restore" => json!({"rescheduled": false}),
            "queue_restore_rescheduled" => json!({"event": "queue_restore", "rescheduled": true}),
            "unmap_from_gpu" => {
                json!({"address": address, "size_bytes": size, "trigger": pick("trigger", "mmu_notify mmu_notify_migrate unmap_from_cpu")})
            }
            other => panic!("{other}"),
        };
        let object = event.as_object_mut().unwrap();
        object.entry("event").or_insert(json!(kind));
        object.insert("gpu_id".into(), json!(get("gpu")));
        object.extend(
            number("pid").filter(|_| kind != "vmfault").map(|pid| ("pid".into(), json!(pid))),
        );
        event
    };
    control_lines.lines().map(expected).collect()
}
