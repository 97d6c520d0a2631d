"""Users' files: tables, and instances of spin systems.

``opening`` gives a file's arrays or its text. ``formats`` reads those that declare what they are.
Any other text is split by ``tokens``, and ``layout`` says what each line is. The result is a
``Sheet`` of ``cells``, from which ``table`` makes rows and labels, and ``instances`` couplings.
"""
