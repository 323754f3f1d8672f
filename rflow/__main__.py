from rflow.ops.cli import main

main()
