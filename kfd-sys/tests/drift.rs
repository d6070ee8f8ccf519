//! The committed bindings are what bindgen makes of this machine's headers.

#[test]
fn committed_bindings_match_the_header() {
    assert_eq!(
        include_str!("../src/bindings.rs"),
        include_str!(concat!(env!("OUT_DIR"), "/bindings.rs")),
        "rewrite them: KFD_SYS_WRITE_BINDINGS=1 cargo build -p kfd-sys --features regenerate"
    );
}
