from world4scorer.cli import main

main()
