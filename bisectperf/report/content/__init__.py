"""What a report says. It is written in blocks, which any format can lay out."""
