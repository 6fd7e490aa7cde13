# Chosen by backbone._target_=..., so that no other option's arguments reach your class.
name: custom
_target_: null
