#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    skein_engine::fuzz::events(data);
});
