from kiosko_dq.cli import main

main()
