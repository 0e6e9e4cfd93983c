from shardplan.cli.main import main

main()
