"""python -m sgai.train"""

from sgai.cli.train import main

if __name__ == "__main__":
    main()
