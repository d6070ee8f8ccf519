//! The GPUs as the ROCm runtime sees them.

use std::process::Command;

/// Each of these makes the runtime hide or rename GPUs.
const OVERRIDES: [&str; 2] = ["ROCR_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"];

#[derive(Debug, PartialEq, Eq)]
pub struct Agent {
    pub node: u32,
    pub gfx: String,
    /// Bus, device and function, with a partition's number in the function.
    pub bdfid: u32,
}

pub fn gpus() -> Vec<Agent> {
    parse(&output(None))
}

/// Whether the runtime gets XNACK when `HSA_XNACK` has this value. Instruction sets' names show it.
pub fn has_xnack(variable: Option<&str>) -> bool {
    output(variable).contains(":xnack+")
}

fn output(xnack: Option<&str>) -> String {
    let mut command = Command::new("rocminfo");
    command.env_remove("HSA_XNACK").envs(xnack.map(|value| ("HSA_XNACK", value)));
    for name in OVERRIDES {
        command.env_remove(name);
    }
    crate::stdout_of(&mut command, "install ROCm and put its bin folder on PATH")
}

fn parse(output: &str) -> Vec<Agent> {
    let agents = output.split("\nAgent ").skip(1);
    let gpus = agents.filter(|agent| field(agent, "Device Type") == "GPU");
    gpus.map(|agent| Agent {
        node: number(agent, "Node"),
        gfx: field(agent, "Name").to_owned(),
        bdfid: number(agent, "BDFID"),
    })
    .collect()
}

/// The first match is the agent's own; its instruction sets have a `Name` too.
fn field<'a>(agent: &'a str, key: &str) -> &'a str {
    let value = agent.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(':'));
    value.unwrap_or_else(|| panic!("rocminfo gives no {key} for agent {agent}")).trim()
}

fn number(agent: &str, key: &str) -> u32 {
    let value = field(agent, key);
    value.parse().unwrap_or_else(|_| panic!("rocminfo's {key} is {value:?}, not a number"))
}

#[test]
fn the_parser_keeps_the_gpus_and_their_own_fields() {
    let output = "\
HSA Agents
*******
Agent 1\x20\x20
*******
  Name:                    Some Processor
  Node:                    0
  Device Type:             CPU
  BDFID:                   0
*******
Agent 2
*******
  Marketing Name:          Some Accelerator
  Name:                    gfx90a\x20\x20
  Internal Node ID:        9
  Node:                    1\x20\x20
  Device Type:             GPU\x20\x20
  BDFID:                   768\x20\x20
  ISA Info:
    ISA 1
      Name:                    amdgcn-amd-amdhsa--gfx90a:sramecc+:xnack-
*******
Agent 3
*******
  Name:                    gfx942
  Node:                    2
  Device Type:             GPU
  BDFID:                   50433
*** Done ***
";
    let expected = [
        Agent { node: 1, gfx: "gfx90a".into(), bdfid: 0x0300 },
        Agent { node: 2, gfx: "gfx942".into(), bdfid: 0xc501 },
    ];
    assert_eq!(parse(output), expected);
}
