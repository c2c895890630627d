from logitmill.cli import main

main()
