from rs_lightning.commands.report import main

if __name__ == "__main__":
    main()
