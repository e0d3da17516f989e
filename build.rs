//! Compiles the gRPC definitions, with no need for `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    #[cfg(feature = "fleet")]
    {
        let served = ["cql_throttle/quota/v1/quota.proto", "envoy/service/ratelimit/v3/rls.proto"];
        let mut compiler = protox::Compiler::new(["proto"])?;
        compiler.include_imports(true).include_source_info(true).open_files(served)?;
        let out = std::path::PathBuf::from(std::env::var("OUT_DIR")?);
        std::fs::write(out.join("served.bin"), compiler.encode_file_descriptor_set())?;
        tonic_prost_build::configure().compile_fds(compiler.file_descriptor_set())?;
        tonic_prost_build::configure()
            .build_server(false)
            .compile_fds(protox::compile(["etcd.proto"], ["proto"])?)?;
    }
    Ok(())
}
