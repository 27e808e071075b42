"""A manual backward pass on y = h·h + h, where h = x·x, and why the order of the nodes matters."""

import tinygrad_pg as tg

x = 2.0
h = x * x
u = h * h
y = u + h
print(f"Forward pass: x = {x:g}, h = x·x = {h:g}, u = h·h = {u:g}, y = u + h = {y:g}")
print(f"Calculus: y = x⁴ + x², so dy/dx = 4x³ + 2x = {4 * x**3 + 2 * x:g}\n")

# Reverse topological order: y, u, h. Both consumers of h accumulate into dh before it propagates.
dy = 1.0
du, dh = dy, dy  # y = u + h
dh += 2 * h * du  # u = h·h
dx = 2 * x * dh  # h = x·x
print(f"In the order y, u, h: h propagates the gradient {dh:g}, and dy/dx = {dx:g}")

# Here h is visited before its consumer u, so dh propagates without the term from u.
du, dh = dy, dy
dx = 2 * x * dh
print(f"In the order y, h, u: h propagates the gradient {dh:g}, and dy/dx = {dx:g} (wrong)\n")

x = tg.Tensor(2.0)
h = x * x
u = h * h
print(tg.explain(u + h, x=x, h=h, u=u))
