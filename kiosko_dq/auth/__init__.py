"""Authentication and authorization for the dashboard.

Every request passes through `middleware.AuthMiddleware` before Streamlit sees it.
"""
