from unpoison.cli import main

main()
