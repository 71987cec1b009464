//! Generates the client's messages from the checkout's protos. It needs no `protoc`.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(feature = "client")]
    {
        const PROTOS: &str = "../../protos";
        println!("cargo::rerun-if-changed={PROTOS}");
        let files = ["kiln/v1/inference.proto", "kiln/v1/models.proto"];
        let descriptors = protox::compile(files, [PROTOS]).expect("the protos are valid");
        tonic_prost_build::configure()
            .build_server(false)
            .bytes(".")
            .compile_fds(descriptors)
            .expect("the messages can be written");
    }
}
