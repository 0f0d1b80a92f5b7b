"""What the methods that descend on θ share."""
