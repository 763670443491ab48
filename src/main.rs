fn main() -> std::process::ExitCode {
    tfboot::main()
}
