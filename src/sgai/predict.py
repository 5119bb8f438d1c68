"""python -m sgai.predict"""

from sgai.cli.predict import main

if __name__ == "__main__":
    main()
