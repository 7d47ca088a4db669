from hiertool.cli import main

main()
