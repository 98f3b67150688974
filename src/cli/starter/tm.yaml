version: 1

# Agents that name no model use the preset `default`. Without one, they use the embedded model.
# The providers anthropic, gemini, openrouter and ollama are built in too.
# presets:
#   default: {provider: openai, model: gpt-5-nano}    # reads OPENAI_API_KEY from .env

# The APIs that tools call. tools/getUser.yaml.example uses this one.
# services:
#   crm:
#     base_url: https://crm.example.com/v1
#     auth: {bearer: "{{ secrets.CRM_TOKEN }}"}
