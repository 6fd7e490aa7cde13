from rs_lightning.commands.predict import main

if __name__ == "__main__":
    main()
