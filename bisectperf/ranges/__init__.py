"""What a session chooses its subjects from: a range of commits, or the fixed list of a comparison."""
