recipes: 2 # the edition of the default recipes, which a run's directory keeps; not a choice
