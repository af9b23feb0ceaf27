from acpq_cli.main import main

main()
