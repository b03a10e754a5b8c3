"""Data that earlier versions wrote, in a folder for each format version, which every later version must open.

contents  what the data holds
files     the kinds of file that it is in
__main__  adds a folder
"""

from pathlib import Path

HOME = Path(__file__).parent
