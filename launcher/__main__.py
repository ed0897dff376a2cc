from launcher.cli.commands import main

main(prog_name="launcher")
