from wafertool.cli.main import main

main()
