from runlane.platform.cli import main

main()
