"""Update rules over flat vectors."""
