"""Whether honest clients are served, as the packets show it. `witness.ClientWitness` is the way in."""
