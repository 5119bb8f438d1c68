"""python -m sgai.update"""

from sgai.cli.update import main

if __name__ == "__main__":
    main()
