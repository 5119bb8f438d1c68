"""python -m sgai.report"""

from sgai.cli.report import main

if __name__ == "__main__":
    main()
