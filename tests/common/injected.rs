//! What the tool must print for the rig's control lines, worked out from the lines alone.

use std::collections::HashMap;

use serde_json::{Value, json};

/// The first two numbers of a kernel's release, and what the rig's kernel of that series does.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Series(pub u32, pub u32);

impl Series {
    pub fn of(release: &str) -> Self {
        let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map(|n| n.parse().unwrap());
        Self(numbers.next().unwrap(), numbers.next().unwrap())
    }

    pub fn has_reset_causes(self) -> bool {
        self >= Self(6, 11)
    }

    pub fn has_migration_errors(self) -> bool {
        self >= Self(6, 13)
    }

    pub fn buffer_size(self) -> usize {
        if self >= Self(6, 13) { 8192 } else { 1024 }
    }

    /// Whether it sends ids 12 and 13.
    pub fn crashes_on_resume(self) -> bool {
        self < Self(6, 12)
    }

    pub fn has_process_events(self) -> bool {
        self >= Self(6, 16)
    }

    /// Whether ids 5 to 11 carry the pid that a process has in its own namespace.
    pub fn prints_container_pids(self) -> bool {
        self >= Self(7, 2)
    }

    /// Whether a listener without privilege gets other processes' VM faults, starts and ends.
    pub fn shows_vm_faults_to_everyone(self) -> bool {
        self == Self(7, 2)
    }
}

/// Every object has `gpu_id`.
pub fn expected_events(control_lines: &str, series: Series) -> Vec<Value> {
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
            // Only an error is negative, and the tool prints it without its sign.
            Some(value.strip_prefix("0x").map_or_else(
                || value.trim_start_matches('-').parse().unwrap(),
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
            "process_start" | "process_end" => {
                json!({"tid": number("tid").or(number("pid")), "task": text})
            }
            "thermal_throttle" => {
                json!({"bitmask": format!("{:#x}", get("bitmask")), "interrupt_total": get("counter")})
            }
            "gpu_pre_reset" | "gpu_post_reset" => {
                let sequence = resets.entry(get("gpu")).or_default();
                *sequence += u64::from(kind == "gpu_pre_reset");
                json!({"sequence": *sequence, "cause": text.filter(|_| series.has_reset_causes())})
            }
            "migrate_start" => {
                json!({"address": address, "size_bytes": size, "from": place("from"), "to": place("to"),
                                      "prefetch": place("prefetch"), "preferred": place("preferred"), "trigger": migration})
            }
            "migrate_end" => {
                let error = series.has_migration_errors().then(|| get("error"));
                json!({"address": address, "size_bytes": size, "from": place("from"), "to": place("to"), "trigger": migration, "error": error})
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
        if let Some(pid) = number("pid").filter(|_| !object.contains_key("tid")) {
            object.insert("pid".into(), json!(pid));
        }
        event
    };
    control_lines.lines().map(expected).collect()
}
