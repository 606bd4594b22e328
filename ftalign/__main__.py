from ftalign.cli import main

main()
