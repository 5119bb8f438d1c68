from sgai.cli.tropical import main

if __name__ == "__main__":
    main()
