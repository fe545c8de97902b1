from warploci.cli import main

main()
