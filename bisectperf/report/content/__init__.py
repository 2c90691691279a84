"""What a report says, in blocks that any format can lay out."""
