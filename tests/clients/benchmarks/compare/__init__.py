"""The same workloads on Leveret and RabbitMQ, in turns, each on a new broker with default settings.

workloads   what is run, and the targets
rounds      who runs when, and at what size
trials      how one run on one broker becomes figures
deployment  the brokers
generator   `leveret bench`
recorder    a broker's use of the machine over time
results     the figures of all rounds, and their file
verdict     ratios, growth and missed targets, as text
chart       the headline figures as SVG
"""
