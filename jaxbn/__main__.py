from jaxbn.cli.app import main

main()
