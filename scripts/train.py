"""Train a classifier. Try: python scripts/train.py head=responsible C=4"""

from rs_lightning.commands.train import main

if __name__ == "__main__":
    main()
