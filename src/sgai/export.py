"""python -m sgai.export"""

from sgai.cli.export import main

if __name__ == "__main__":
    main()
