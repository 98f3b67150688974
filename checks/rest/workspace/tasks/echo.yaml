description: Gives its event back, whatever it is.
handler: return event
schedule: {cron: "0 7 29 2 *", time_zone: Europe/Berlin}
