from syncscope.fixes.recipe import Example, Fix, Recipe

__all__ = ["Example", "Fix", "Recipe"]
