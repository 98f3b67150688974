model_list:
  - model_name: instant
    litellm_params: {model: openai/instant, api_base: os.environ/MODEL_URL, api_key: mock}
router_settings: {num_retries: 0}
