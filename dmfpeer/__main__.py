from dmfpeer.cli import main

main()
