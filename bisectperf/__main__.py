from bisectperf.cli import main

main()
