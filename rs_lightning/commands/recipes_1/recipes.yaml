recipes: 1
