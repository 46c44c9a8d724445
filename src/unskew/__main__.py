from unskew.cli.main import main

main()
